"""Data sets: built in, or read from a table."""

from bayesnet_fl.data.builtin import diabetes, digits, ising
from bayesnet_fl.data.dataset import Data
from bayesnet_fl.data.table import read_table

__all__ = ["Data", "diabetes", "digits", "ising", "read_table"]
