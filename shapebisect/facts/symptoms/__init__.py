"""What an error's message says. Nothing else reads one: when PyTorch rewords a message, mend it here."""

from shapebisect.facts.symptoms.autograd import OfAutograd
from shapebisect.facts.symptoms.libraries import OfLibraries
from shapebisect.facts.symptoms.python import OfPython
from shapebisect.facts.symptoms.state import OfState, ShapeClash
from shapebisect.facts.symptoms.tensors import OfTensors

__all__ = ["ShapeClash", "Symptoms"]


class Symptoms(OfTensors, OfAutograd, OfState, OfPython, OfLibraries):
    """Each topic is a file of its own."""
