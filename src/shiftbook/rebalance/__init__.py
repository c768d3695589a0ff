"""`rebalance`: spreads pods over the zones again, after a drill or an incident."""
