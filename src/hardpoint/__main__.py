from hardpoint.cli.main import main

raise SystemExit(main())
