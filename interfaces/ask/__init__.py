"""The answer server: a page for each questionnaire, and a JSON API. It is not the console."""
