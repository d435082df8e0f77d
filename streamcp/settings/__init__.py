"""The settings of a pipeline. docs/settings.md describes each."""

from streamcp.settings.pipeline import Settings as Settings
