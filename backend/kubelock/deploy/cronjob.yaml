# Kubernetes may start two Jobs for one tick, or start one late. With dibs once, one of them does
# the work. Give --cron and --zone the same values as schedule and timeZone.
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
          containers:
            - name: report
              image: example.com/report # yours, with the dibs command in it
              command: [dibs, once, --cron, "0 * * * *", --zone, Etc/UTC, report, report]
              env:
                - {name: DIBS_URL, value: "k8s://"}
