"""Turn RGB-D captures into a manifest."""

from .importer import KINDS, Imported, import_captures

__all__ = ["KINDS", "Imported", "import_captures"]
