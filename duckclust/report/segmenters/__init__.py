"""The ways of getting segments: a new fit, a stored model or a label column. None of them describes the segments."""
