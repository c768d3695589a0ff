"""The sandbox's Karpenter leaves no pod on a node that it has removed."""

from differential.generate import manifest
from support.drills import template
from support.waiting import eventually

KARPENTER = "/apis/karpenter.sh/v1"


def test_deleting_a_claim_drains_its_node(bench):
    spec = {"template": {"spec": {"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "x"}}}}
    bench.create(f"{KARPENTER}/nodepools", manifest("karpenter.sh/v1", "NodePool", "own", spec=spec))
    pod = template("alone", nodeSelector={"karpenter.sh/nodepool": "own"})
    pod["metadata"] |= {"name": "alone", "finalizers": ["example.com/kept"]}
    bench.create(pods := "/api/v1/namespaces/shop/pods", pod)
    bench.callback(bench.patch, path := f"{pods}/alone", {"metadata": {"finalizers": None}})
    eventually(lambda: bench.spread("alone")[:-1].count(1))

    def is_deleted():  # a claim that goes in the instant after it was made is made again
        bench.kube.send("DELETE", f"{KARPENTER}/nodeclaims", labelSelector="karpenter.sh/nodepool=own")
        return "deletionTimestamp" in bench.kube.find(path)["metadata"]

    eventually(is_deleted)
    deleted = bench.kube.find(path)
    assert bench.kube.find(f"/api/v1/nodes/{deleted['spec']['nodeName']}") is None
    reasons = [found.get("reason") for found in deleted["status"]["conditions"]]
    assert "DeletionByPodGC" not in reasons, "it was left for Kubernetes to collect"
