"""Reduces the source of a program, where no graph of its ops reproduces the failure."""

from shapebisect.reduce.source.driver import reduce_source
from shapebisect.reduce.source.project import SourceProject, SourceResult

__all__ = ["SourceProject", "SourceResult", "reduce_source"]
