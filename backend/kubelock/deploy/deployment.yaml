# Three replicas, of which one runs the indexer while the others wait in line.
# It needs role.yaml, and meets the restricted Pod Security level.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: indexer
spec:
  replicas: 3
  selector:
    matchLabels: {app: indexer}
  template:
    metadata:
      labels: {app: indexer}
    spec:
      serviceAccountName: dibs
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: indexer
          image: dibs # built from the Dockerfile; replace it with your image, with dibs copied in
          imagePullPolicy: IfNotPresent
          command: [dibs, run, indexer, --]
          args: [dibs, show, --watch, indexer] # replace these with your program and its arguments
          env:
            - {name: DIBS_URL, value: "k8s://"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true # dibs writes no files, but your program may
