# A stand-in with the fields that the real CRD requires.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: computedomains.resource.nvidia.com
spec:
  group: resource.nvidia.com
  scope: Namespaced
  names: {kind: ComputeDomain, plural: computedomains}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [numNodes, channel]
              x-kubernetes-validations: [{rule: self == oldSelf, message: the spec is immutable}]
              properties:
                numNodes: {type: integer}
                channel:
                  type: object
                  required: [resourceClaimTemplate]
                  properties:
                    allocationMode: {type: string, enum: [All, Single]}
                    resourceClaimTemplate: {type: object, required: [name], properties: {name: {type: string}}}
