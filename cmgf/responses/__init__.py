"""The kinds of target. All that differs between families is here, in one `Response` for each."""
