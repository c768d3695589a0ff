"""Saves the records of drills and incidents to a folder or a bucket, and reads them back."""
