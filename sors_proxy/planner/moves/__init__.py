"""Carries moves out, whoever asked for them: a tag, a rule or learning."""
