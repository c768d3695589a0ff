"""moto, behind stand-ins for the calls that it lacks or gets wrong."""

from functools import cache

import botocore.session

# moto makes a session for each question that it has about a service, and each would read the service's model again.
botocore.session.create_loader = cache(botocore.session.create_loader)
