"""Criteria, model selection and standard errors."""
