"""trierec as a model of other libraries. Each module imports its library, which trierec does not install."""
