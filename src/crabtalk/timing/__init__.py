"""Clocks and timetables."""
