# TF-Serving on one GPU a pod. It checks no token, so nginx stands in front of it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serving
spec:
  selector:
    matchLabels: {app: platelog-serving}
  template:
    spec:
      automountServiceAccountToken: false
      nodeSelector:
        cloud.google.com/gke-accelerator: nvidia-l4
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tf-serving
          # The heads are inside its models: build it with --build-context heads="$PLATELOG_HEADS" for tuned ones.
          image: platelog-serving # Its entry point turns batching on, and its models hold their warm-up.
          ports:
            - {name: status, containerPort: 8501}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
          # No port opens until both models are loaded and warm.
          startupProbe:
            httpGet: {path: /v1/models/food, port: status}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /v1/models/food, port: status}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /v1/models/screen, port: status}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 40} # Outlasts the gateway, whose calls then finish.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
        - name: gateway
          image: nginxinc/nginx-unprivileged:1.28-alpine
          ports:
            - {name: grpcs, containerPort: 8443}
          env:
            - name: TOKEN
              valueFrom:
                secretKeyRef: {name: serving-token, key: token}
          volumeMounts:
            - {name: gateway, mountPath: /etc/nginx/templates, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}
          readinessProbe:
            tcpSocket: {port: grpcs}
          lifecycle:
            preStop:
              sleep: {seconds: 15} # Until the load balancer has stopped sending.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: gateway
          configMap: {name: gateway}
        - name: tls
          secret: {secretName: serving-tls}
