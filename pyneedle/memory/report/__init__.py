"""Traces and kernel profiles as answers, text, a page, and files for other viewers."""
