"""Finds the packages. pyproject.toml can search folders or map them to other names, but cannot do both."""

from setuptools import find_packages, setup

setup(
    packages=[
        *find_packages(include=["martdsl", "martdsl.*"]),
        *find_packages("backends"),
        "martdsl.grammars",
        "martdsl.problems",
    ]
)
