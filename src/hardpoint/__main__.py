"""`python -m hardpoint`."""

from hardpoint.cli.main import main

raise SystemExit(main())
