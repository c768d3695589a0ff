"""Stand-ins for what runs in and around a cluster. They share no logic with the code that they test."""
