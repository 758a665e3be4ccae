"""Runs in the interpreter under test, on Python 3.9+, the standard library and torch 2.4+ alone.

It is loaded by path under another name, so its imports of itself are relative.
"""
