"""The betting detectors, and the incidents that they open."""
