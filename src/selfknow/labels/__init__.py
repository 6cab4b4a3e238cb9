"""All that says whether a response is right."""
