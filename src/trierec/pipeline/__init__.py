"""The one place that wires the stages together: inputs, parts, their mix, and the figures."""
