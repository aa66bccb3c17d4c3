"""Skipping blocks: which of them can the model do without?"""
