"""Run a module, as `python -m` would, with the pretend device."""

import argparse
import runpy
import sys

from tests.pretend_cuda import install

parser = argparse.ArgumentParser(prog="python -m tests.pretend_cuda", description=__doc__)
parser.add_argument("--capability", default="9.0", help="the compute capability; a T4 has 7.5")
parser.add_argument("--no-kernel", action="store_true", help="run deformable attention in plain torch")
parser.add_argument("module")
parser.add_argument("arguments", nargs=argparse.REMAINDER)
options = parser.parse_args()

install(tuple(map(int, options.capability.split("."))), kernel=not options.no_kernel)
sys.argv = [options.module, *options.arguments]
runpy.run_module(options.module, run_name="__main__", alter_sys=True)
