"""The wheel, the installed C++ library, and the examples."""

import ast
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import DIGITS, ROOT, output_of, run_python

import tenon


def test_the_wheel_has_the_command():
    command = Path(sys.executable).with_name("tenon")
    printed = output_of(
        command, "run", DIGITS / "model.pb", "--input", f"image={DIGITS}/images.npy"
    )
    assert "probabilities" in printed


def test_the_command_ends_quietly_when_its_reader_has_gone():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([Path(sys.executable).with_name("tenon"), "--help"], stdout=writer)
    os.close(writer)
    assert done.returncode == -signal.SIGPIPE


def test_the_stubs_agree_with_the_extension():
    def compare(stub, actual):
        declared = [one for one in stub.body if isinstance(one, ast.ClassDef | ast.FunctionDef)]
        public = {name for name in dir(actual) if not name.startswith("_")}
        assert {one.name for one in declared} - {"__init__"} == public
        for one in declared:
            if isinstance(one, ast.ClassDef):
                compare(one, getattr(actual, one.name))

    compare(ast.parse(Path(tenon.__file__).with_name("_native.pyi").read_text()), tenon._native)


def test_the_wheel_uses_its_own_libraries():
    package = Path(tenon.__file__).parent
    for line in output_of("ldd", package / "bin" / "tenon").splitlines():
        if any(name in line for name in ("tenon", "protobuf", "fmt", "hwy", "xxhash")):
            assert f"=> {package}" in line


def test_the_wheel_needs_no_recent_libstdcxx():
    package = Path(tenon.__file__).parent
    for file in package / "bin" / "tenon", tenon._native.__file__, *package.glob("lib/libtenon*"):
        headers = output_of("objdump", "--private-headers", file)
        assert "libc.so" in headers
        assert "libstdc++" not in headers


def test_another_project_finds_the_installed_library(tmp_path):
    output_of("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "prefix")
    prefix = (tmp_path / "prefix").rename(tmp_path / "moved")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 4.4)
        project(Outside CXX)
        find_package(Tenon {tenon.__version__} REQUIRED)
        add_executable(classify {DIGITS}/classify.cpp)
        target_link_libraries(classify PRIVATE tenon::tenon)""")
    output_of("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path / "build")
    assert "356 of 360" in output_of(tmp_path / "build" / "classify", DIGITS)
    assert tenon.__version__ in output_of(prefix / "bin" / "tenon", "--version")


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("classify_digits.py", "356 of 360"),
        ("from_keras.py", "agrees with Keras: True"),
    ],
)
def test_example(example, expected):
    assert expected in run_python(ROOT / "examples" / example)
