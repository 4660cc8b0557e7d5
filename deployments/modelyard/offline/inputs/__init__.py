"""Reads a job's input files as streams of records. Nothing here knows of Ray or of models."""

from modelyard.offline.inputs.files import InputFile, open_inputs
from modelyard.offline.inputs.formats import FORMATS
from modelyard.offline.inputs.records import Record

__all__ = ["FORMATS", "InputFile", "Record", "open_inputs"]
