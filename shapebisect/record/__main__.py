"""`python -m shapebisect.record SCRIPT`, which is what torchrun and accelerate can launch."""

import sys

# `-m` put the working directory there; the script's own folder takes its place.
if not getattr(sys.flags, "safe_path", sys.flags.isolated):
    del sys.path[0]

from shapebisect.probe.session.standalone import main

main(sys.argv[1:])
