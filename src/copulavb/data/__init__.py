"""Rows, their scaling, their neighbours, and the threads that visit them."""
