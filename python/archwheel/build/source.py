"""The names by which 0.1.0 found a source tree, which is now a Project."""

from archwheel.project.reader import find_project as find_source
from archwheel.project.reader import is_table_project as is_source
from archwheel.project.reader import read_project as SourceTree

__all__ = ["SourceTree", "find_source", "is_source"]
