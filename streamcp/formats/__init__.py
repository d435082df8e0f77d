"""Files and messages to records. A format is one module or folder."""
