"""A real Kubernetes control plane and stand-ins for AWS, on loopback. docs/sandbox.md says which is which."""

CLUSTER = "sandbox"
REGION = "us-west-2"
ACCOUNT = "123456789012"  # moto's
CLUSTER_ARN = f"arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{CLUSTER}"
KARPENTER_ROLE = "sandbox-karpenter"
KARPENTER_ROLE_ARN = f"arn:aws:iam::{ACCOUNT}:role/{KARPENTER_ROLE}"
FIS_ROLE = "fis"
FIS_ROLE_ARN = f"arn:aws:iam::{ACCOUNT}:role/{FIS_ROLE}"
ACCESS_KEY = "sandbox"
