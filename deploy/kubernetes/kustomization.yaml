# Name your image below and your brokers in stlwatch.toml, then: kubectl apply --kustomize deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [stlwatch.yaml]
images:
  - name: stlwatch
    newName: stlwatch
    newTag: latest
configMapGenerator:
  - name: stlwatch
    files: [stlwatch.toml]
