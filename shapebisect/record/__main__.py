"""`python -m shapebisect.record SCRIPT`, which is what torchrun and accelerate can launch."""

import sys

from shapebisect.probe.standalone import main

del sys.path[0]  # `-m` put the working directory there; the script's own folder takes its place
main(sys.argv[1:])
