import subprocess
from pathlib import Path

from opwatch.collector.devices.host_compiler import find_compiler
from opwatch.experiments.side_names import parse_side
from opwatch.experiments.workspace import Workspace
from tests.experiments.project import wheel
from tests.support import require

USES_SPEEDY = """
import speedy

def seconds(name):
    return SECONDS[name] * speedy.FACTOR
"""
# As PyTorch and CuPy do, it asks for the library by its name alone.
USES_CUDNN = """
import ctypes

def seconds(name):
    minor = ctypes.c_int()
    ctypes.CDLL("libcudnn.so.9").cudnnGetProperty(1, ctypes.byref(minor))
    return float(minor.value)
"""
CUDNN = """
extern "C" int cudnnGetProperty(int which, int *value) {
  const int version[] = {9, MINOR, 0};
  *value = version[which];
  return 0;
}
"""
ONE_PAIR = ("--budget", 0.01, "--format", "csv")


def test_a_release_goes_in_front_of_the_installed_one_and_is_fetched_once(
    project, command, index, monkeypatch
):
    project.write(USES_SPEEDY)
    done = command("ab", "pip:Speedy==1.0", ".", *ONE_PAIR)
    assert done.rows("change_pct") == [("41",)]
    assert "As loaded: speedy 1.0 -> 2.0." in done.err
    assert "did not take effect" not in done.err

    monkeypatch.delenv("PIP_FIND_LINKS")
    project.write(
        f"import sys\nsys.path.insert(0, os.environ['PYTHONPATH'].split(':')[-1])\n{USES_SPEEDY}"
    )
    done = command("ab", "pip:speedy==1.0", ".", *ONE_PAIR)
    assert "pip:speedy==1.0 did not take effect: " in done.err
    assert "installed/speedy/__init__.py was imported in its place" in done.err
    assert "no version differs" in done.err


def test_an_unknown_release_names_its_side(project, command, index):
    done = command("ab", ".", "pip:speedy==7")
    assert done.code == 2
    assert done.err.startswith("The side 'pip:speedy==7' cannot be used: speedy==7 cannot be inst")


def test_only_requirements_that_are_not_met_come_with_it(index):
    needs = ["speedy<1.1", "numpy>=1", "absent; python_version<'3'", "absent; extra=='docs'"]
    wheel(index, "needy", "1", {"needy.py": ""}, needs)
    with Workspace((), None, print) as workspace:
        _, ready = workspace.ready(parse_side("."), parse_side("pip:needy==1"))
    assert [(o.package, o.version) for o in ready.overlays] == [("needy", "1"), ("speedy", "1.0")]


def test_nvidias_library_wheels_are_loaded_though_nothing_imports_them(
    project, command, index, tmp_path
):
    for minor in (8, 10):
        source = CUDNN.replace("MINOR", str(minor))
        flags = [
            "-shared",
            "-fPIC",
            "-Wl,-soname,libcudnn.so.9",
            "-xc++",
            "-",
            "-o",
            tmp_path / "lib",
        ]
        subprocess.run(
            [*require(find_compiler(), "a C++ compiler"), *flags], input=source.encode(), check=True
        )
        files = {"nvidia/cudnn/lib/libcudnn.so.9": (tmp_path / "lib").read_bytes()}
        wheel(index, "nvidia-cudnn-cu0", f"9.{minor}.0.1", files | {"nvidia/__init__.py": ""})
    project.write(USES_CUDNN)
    done = command("ab", *(f"pip:nvidia-cudnn-cu0==9.{n}.0.1" for n in (8, 10)), *ONE_PAIR)
    assert done.rows("before", "after") == [("8", "10")]
    assert "As loaded: cuDNN 9.8.0 -> 9.10.0." in done.err
    assert "did not take effect" not in done.err


def test_an_editable_install_that_hides_a_checkout_is_told_of(project, command, monkeypatch):
    (project.folder / "python").mkdir()
    (project.folder / "python/inner.py").touch()
    project.commit(more="import inner")
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "python"))
    done = command("ab", "git:main", ".", *ONE_PAIR)
    inner = Path(project.folder, "python/inner.py")
    assert f"git:main did not take effect: {inner} was loaded from the working tree" in done.err
