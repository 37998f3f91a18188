"""The papers' tables: what is in them, running them, and writing them out."""
