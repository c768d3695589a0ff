"""moto, behind stand-ins for the calls that it lacks or gets wrong."""
