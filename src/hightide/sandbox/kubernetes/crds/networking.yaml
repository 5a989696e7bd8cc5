# Stand-ins: they accept any content, and no operator acts on it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networks.networking.gke.io
spec:
  group: networking.gke.io
  scope: Cluster
  names: {kind: Network, plural: networks}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gkenetworkparamsets.networking.gke.io
spec:
  group: networking.gke.io
  scope: Cluster
  names: {kind: GKENetworkParamSet, plural: gkenetworkparamsets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
