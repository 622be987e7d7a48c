# Kubernetes may start two Jobs for one tick, or start one late. With dibs once, one of them does
# the work. Give --cron and --zone the same values as schedule and timeZone.
# It needs role.yaml, and meets the restricted Pod Security level.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
spec:
  schedule: "0 * * * *"
  timeZone: Etc/UTC
  jobTemplate:
    spec:
      template:
        spec:
          serviceAccountName: dibs
          restartPolicy: OnFailure
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: report
              image: dibs # built from the Dockerfile; replace it with your image, with dibs copied in
              imagePullPolicy: IfNotPresent
              command: [dibs, once, --cron, "0 * * * *", --zone, Etc/UTC, report, --]
              args: [dibs, show, --once, report] # replace these with your program and its arguments
              env:
                - {name: DIBS_URL, value: "k8s://"}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                readOnlyRootFilesystem: true # dibs writes no files, but your program may
