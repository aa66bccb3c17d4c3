"""The projection experiment: how many components does the model need?"""
