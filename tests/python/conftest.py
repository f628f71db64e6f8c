import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenon

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "examples" / "digits"
DEVICE = os.environ.get("TENON_TEST_DEVICE", "cpu")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def interrupts():
    """A job in the background starts with Ctrl-C ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def images():
    return np.load(DIGITS / "images.npy").astype(np.float32)


@pytest.fixture(scope="session")
def digits():
    shapes = {"image": [(1, 360), 8, 8, 1]}
    return tenon.build(DIGITS / "model.pb", device=DEVICE, shapes=shapes, tune=0)


def output_of(*command):
    return subprocess.check_output([*map(str, command)], text=True)


def run_python(*arguments, **environment):
    """Returns what a fresh interpreter prints."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=240,
        env=os.environ | environment,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def placeholder(name, dtype="FLOAT", shape=(-1, -1)):
    """A node of a text GraphDef. Those need no TensorFlow, which a GPU's machine may lack."""
    extents = " ".join(f"dim {{ size: {extent} }}" for extent in shape)
    return f"""node {{ name: "{name}" op: "Placeholder"
        attr {{ key: "dtype" value {{ type: DT_{dtype} }} }}
        attr {{ key: "shape" value {{ shape {{ {extents} }} }} }} }}"""


def node(name, op, *inputs):
    listed = " ".join(f'input: "{one}"' for one in inputs)
    return f'node {{ name: "{name}" op: "{op}" {listed} }}'


def engine_of(*nodes, **options):
    text = "\n".join([*nodes, "versions { producer: 1000 }"])
    return tenon.build(text.encode(), **{"device": DEVICE, "tune": 0} | options)
