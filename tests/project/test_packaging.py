"""The package away from its checkout, and an adapter installed beside it."""

import shutil
import sys
import zipfile

import pytest
from support import ROOT, output, run

pytestmark = pytest.mark.slow

# Without site-packages, which may hold an editable install of the checkout.
BARE_PYTHON = (sys.executable, "-S")
USE = """
import devtimer, devtimer.testing
sim = devtimer.testing.SimulatedDevice()
with devtimer.timed("sim") as span: sim.launch(0.01)
adapters = devtimer.backends._registry.Registry().adapters()
print(span.source, "torch.cuda" in adapters, devtimer.__file__)
"""


def pip(*arguments):
    output(run(sys.executable, "-m", "pip", *arguments, "-q", "--no-deps", "--no-build-isolation"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "devtimer", folder / "devtimer", ignore=lambda *_: ["__pycache__"])
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, folder)
    return folder


def assert_works_from(folder, cwd):
    printed = output(run(*BARE_PYTHON, "-c", USE, env={"PYTHONPATH": folder}, cwd=cwd))
    assert printed == f"device True {folder / 'devtimer' / '__init__.py'}"


def test_from_a_plain_checkout(source, tmp_path):
    assert_works_from(source, tmp_path)


@pytest.mark.framework
def test_from_a_wheel(source, tmp_path):
    pip("wheel", source, "-w", tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    assert "devtimer/py.typed" in zipfile.ZipFile(wheel).namelist()
    pip("install", wheel, "--target", site := tmp_path / "site")
    assert_works_from(site, tmp_path)
    command = run(
        site / "bin" / "devtimer", "doctor", "cpu", env={"PYTHONPATH": site}, cwd=tmp_path
    )
    assert "cpu: healthy" in output(command)


@pytest.mark.framework
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_from_a_git_url(source, tmp_path):
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]:
        output(run(*git, *arguments))
    pip("install", f"git+{source.as_uri()}", "--target", site := tmp_path / "site")
    assert_works_from(site, tmp_path)


def test_the_pyopencl_example_installs_and_passes_on_pocl(sycl, tmp_path):
    example = shutil.copytree(ROOT / "examples" / "devtimer-opencl", tmp_path / "example")
    pip("install", example, "--target", site := tmp_path / "site")
    options = {"path": [site], "cwd": tmp_path, "env": {"OCL_ICD_FILENAMES": None}}
    tests = output(run(sys.executable, "-m", "pytest", "-q", example / "tests", **options))
    assert "16 passed, 12 skipped" in tests
    doctor = output(run(sys.executable, "-m", "devtimer", "doctor", "pyopencl", **options))
    assert "pyopencl:0: healthy" in doctor


@pytest.mark.framework
def test_decorators_keep_types(tmp_path):
    (usage := tmp_path / "usage.py").write_text(
        "import devtimer\n"
        "@devtimer.profile\ndef a(x: int) -> str: return ''\n"
        "@devtimer.profile('cuda', name='b')\ndef b(x: int) -> str: return ''\n"
        "@devtimer.timed('cuda')\ndef c(x: int) -> str: return ''\n"
        "reveal_type(a)\nreveal_type(b)\nreveal_type(c)\n"
    )
    printed = output(run(sys.executable, "-m", "mypy", usage, cwd=ROOT)).replace("builtins.", "")
    assert printed.count('"def (x: int) -> str"') == 3
