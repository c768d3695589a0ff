"""What the real HorizontalPodAutoscaler (HPA) controller was seen to do, where the forecast once differed."""

from support.clusters import nodes
from support.loads import Forecasted, container, hpa, measured, read, served


def test_an_hpa_rounds_each_container_up_to_a_millicore():
    """83.7 millicores count as 84, and the HPA then wants 5.04 pods, where 83 would give 4.98."""
    web = served(on="a b c", containers=[container(request="100m")])
    found = Forecasted(read(nodes(), web, hpa(target=50), usage=[measured(app=251)]), scenario="shift")
    assert found["web"].hpa_replicas == 6
