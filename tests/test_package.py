import subprocess
import sys
import zipfile

from tests.kit.command import ROOT


def test_the_wheel_works_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    assert (tmp_path / "hardpoint/py.typed").exists()
    program = "import hardpoint; hardpoint.Manager(); print(hardpoint.__file__)"
    used = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert used.startswith(str(tmp_path))
