"""From the scores of several scorers to one list."""
