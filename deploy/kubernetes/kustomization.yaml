# Name your image below and your brokers in stlwatch.toml, then: kubectl apply --kustomize deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [stlwatch.yaml]
images:
  - name: stlwatch
    newName: stlwatch
    # Not `latest`, which Kubernetes always pulls, even when the node has the image.
    newTag: local
configMapGenerator:
  - name: stlwatch
    files: [stlwatch.toml]
