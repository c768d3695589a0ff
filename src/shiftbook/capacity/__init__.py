"""`capacity`: how much room the other zones lack when one is lost, and how to keep that room free."""
