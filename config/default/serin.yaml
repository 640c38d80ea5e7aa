# Generated from config/chart by make manifests. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "serin"
  namespace: "serin-system"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
---
# serin fills it in.
apiVersion: v1
kind: Secret
metadata:
  name: "serin-webhook"
  namespace: "serin-system"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "serin"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
rules:
  - { apiGroups: ["flagger.app"], resources: [canaries], verbs: [get, list, watch, patch] }
  - { apiGroups: ["flagger.app"], resources: [canaries/status, canaries/finalizers], verbs: [update] }
  - { apiGroups: ["flagger.app"], resources: [metrictemplates, alertproviders], verbs: [get, list] }
  - { apiGroups: ["serin.dev"], resources: [rollouts], verbs: [get, list, watch, patch] }
  - { apiGroups: ["serin.dev"], resources: [rollouts/status], verbs: [update] }
  - { apiGroups: ["serin.dev"], resources: [freezes], verbs: [list, watch] }
  - { apiGroups: [""], resources: [services, configmaps, secrets], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: [""], resources: [namespaces], verbs: [watch] }
  - { apiGroups: [""], resources: [events], verbs: [create, list] }
  - { apiGroups: [""], resources: [pods], verbs: [list, delete] }
  - { apiGroups: [""], resources: [pods/eviction], verbs: [create] }
  - { apiGroups: ["apps"], resources: [deployments, daemonsets], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["apps"], resources: [statefulsets], verbs: [get, list, watch, patch] }
  - { apiGroups: ["apps"], resources: [replicasets], verbs: [list] }
  - { apiGroups: ["apps"], resources: [controllerrevisions], verbs: [get, list, create, patch, delete] }
  - { apiGroups: ["autoscaling"], resources: [horizontalpodautoscalers], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["batch"], resources: [cronjobs], verbs: [get, list, watch] }
  - { apiGroups: ["batch"], resources: [jobs], verbs: [get, list, watch, create, delete] }
  - { apiGroups: ["policy"], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["networking.k8s.io"], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["cilium.io"], resources: [ciliumnetworkpolicies], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["monitoring.coreos.com"], resources: [podmonitors], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["security.istio.io"], resources: [authorizationpolicies, peerauthentications, requestauthentications], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["networking.istio.io"], resources: [sidecars, envoyfilters, proxyconfigs], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["extensions.istio.io"], resources: [wasmplugins], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["telemetry.istio.io"], resources: [telemetries], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["policy.linkerd.io"], resources: [servers, serverauthorizations, authorizationpolicies, httproutes, httplocalratelimitpolicies], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["networking.k8s.io"], resources: [ingresses], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["zalando.org"], resources: [routegroups], verbs: [list, watch] }
  - { apiGroups: ["keda.sh"], resources: [scaledobjects], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["keda.sh"], resources: [scaledobjects/status], verbs: [update] }
  - { apiGroups: ["apisix.apache.org"], resources: [apisixroutes, apisixupstreams], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["appmesh.k8s.aws"], resources: [virtualnodes, virtualrouters, virtualservices], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["gateway.networking.k8s.io"], resources: [httproutes, grpcroutes, backendtlspolicies], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["gateway.networking.x-k8s.io"], resources: [xbackendtrafficpolicies], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["gateway.k8s.aws"], resources: [targetgroupconfigurations], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["gateway.kgateway.dev"], resources: [backendconfigpolicies], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["networking.gke.io"], resources: [gcpbackendpolicies, gcpsessionaffinitypolicies, gcptrafficdistributionpolicies, healthcheckpolicies], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["gateway.solo.io"], resources: [routetables], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["gloo.solo.io"], resources: [upstreams], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["kuma.io"], resources: [meshhttproutes], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["kuma.io"], resources: [meshtrafficpermissions, meshtlses, meshratelimits, meshcircuitbreakers], verbs: [list, watch] }
  - { apiGroups: ["networking.istio.io"], resources: [virtualservices, destinationrules], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["projectcontour.io"], resources: [httpproxies], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["serving.knative.dev"], resources: [services], verbs: [get, list, watch, patch] }
  - { apiGroups: ["serving.knative.dev"], resources: [revisions], verbs: [get, list, watch] }
  - { apiGroups: ["split.smi-spec.io"], resources: [trafficsplits], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["traefik.io"], resources: [traefikservices], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: ["metrics.keptn.sh"], resources: [keptnmetrics], verbs: [get] }
  - { apiGroups: ["metrics.keptn.sh"], resources: [analyses], verbs: [get, create, delete] }
  - { apiGroups: ["external.metrics.k8s.io"], resources: ["*"], verbs: [list] }
  - { apiGroups: [kuma.io], resources: [trafficroutes], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: [kuma.io], resources: [meshes, trafficpermissions], verbs: [list, watch] }
  - { apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch] }
  - { apiGroups: [""], resources: [namespaces], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "serin-webhook"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
rules:
  - { apiGroups: ["admissionregistration.k8s.io"], resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations], resourceNames: ["serin-webhook"], verbs: [get, list, watch, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "serin"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "serin"
subjects:
  - kind: ServiceAccount
    name: "serin"
    namespace: "serin-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "serin-webhook"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "serin-webhook"
subjects:
  - kind: ServiceAccount
    name: "serin"
    namespace: "serin-system"
---
apiVersion: v1
kind: Service
metadata:
  name: "serin-webhook"
  namespace: "serin-system"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
  ports:
    - name: https-webhook
      port: 9443
      targetPort: webhook
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serin
  namespace: "serin-system"
  labels:
    app.kubernetes.io/instance: serin
    app.kubernetes.io/name: serin
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: "serin"
      app.kubernetes.io/instance: "serin"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: serin
        app.kubernetes.io/name: serin
        app.kubernetes.io/version: 0.1.0
      annotations:
        appmesh.k8s.aws/sidecarInjectorWebhook: disabled
        linkerd.io/inject: enabled
        prometheus.io/port: "8080"
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: serin
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/instance: 'serin'
                  app.kubernetes.io/name: 'serin'
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
        - name: serin
          image: "serin:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/serin]
          args:
            - --enable-config-tracking=true
            - --log-level=info
            - --metrics-server=http://prometheus:9090
            - --slack-user=flagger
            - --webhook-port=9443
            - --webhook-service=serin-webhook
          ports:
            - name: http
              containerPort: 8080
            - name: webhook
              containerPort: 9443
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              cpu: 1000m
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 10001
            seccompProfile:
              type: RuntimeDefault
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: "serin-webhook"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: statefulsets.serin.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 5
    clientConfig:
      service:
        name: serin-webhook
        namespace: "serin-system"
        port: 9443
        path: /hold
    # A later webhook may change the template.
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchLabels:
        serin.dev/held: "true"
    rules:
      - { apiGroups: ["apps"], apiVersions: [v1], resources: [statefulsets], operations: [UPDATE], scope: Namespaced }
    matchConditions:
      - name: changes-what-pods-run
        expression: >-
          object.spec.template != oldObject.spec.template || object.spec.updateStrategy != oldObject.spec.updateStrategy ||
          object.spec.?ordinals.?start.orValue(0) != oldObject.spec.?ordinals.?start.orValue(0)
      - name: is-not-serins-own
        expression: "!(has(request.options.fieldManager) && request.options.fieldManager == 'serin')"
  - name: traffic.serin.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 5
    clientConfig:
      service:
        name: serin-webhook
        namespace: "serin-system"
        port: 9443
        path: /hold
    # A later webhook may change the template.
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchLabels:
        serin.dev/held: "true"
    rules:
      - { apiGroups: ["apps"], apiVersions: [v1], resources: [deployments], operations: [UPDATE], scope: Namespaced }
      - { apiGroups: [""], apiVersions: [v1], resources: [services], operations: [UPDATE], scope: Namespaced }
      - { apiGroups: ["serving.knative.dev"], apiVersions: [v1], resources: [services], operations: [UPDATE], scope: Namespaced }
    matchConditions:
      # A Deployment has that annotation while its pods are on trial.
      - name: could-cut-traffic
        expression: >-
          request.resource.group == 'apps' ?
            'serin.dev/paused-on' in oldObject.metadata.?annotations.orValue({}) && (
              object.spec.template != oldObject.spec.template || object.spec.replicas < oldObject.spec.replicas ||
              (oldObject.spec.?paused.orValue(false) && !object.spec.?paused.orValue(false))) :
          request.resource.group == '' ?
            object.spec.?selector.orValue({}) != oldObject.spec.?selector.orValue({}) ||
            oldObject.spec.?ports.orValue([]).exists(was, object.spec.?ports.orValue([]).exists(port,
              port.port == was.port && port.protocol == was.protocol && port.targetPort != was.targetPort)) :
          object.spec.?traffic.orValue([]) != oldObject.spec.?traffic.orValue([])
      - name: is-not-serins-own
        expression: "!(has(request.options.fieldManager) && request.options.fieldManager == 'serin')"
  # No request is at stake in what is left, so it is never refused. A rollback may pass here, and must not wait.
  - name: fields.serin.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service:
        name: serin-webhook
        namespace: "serin-system"
        port: 9443
        path: /hold
    # A later webhook may change the template.
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchLabels:
        serin.dev/held: "true"
    rules:
      - { apiGroups: ["apps"], apiVersions: [v1], resources: [deployments, daemonsets, statefulsets], operations: [UPDATE], scope: Namespaced }
      - { apiGroups: [""], apiVersions: [v1], resources: [services], operations: [UPDATE], scope: Namespaced }
      - { apiGroups: ["autoscaling"], apiVersions: [v2], resources: [horizontalpodautoscalers], operations: [UPDATE], scope: Namespaced }
      - { apiGroups: ["keda.sh"], apiVersions: [v1alpha1], resources: [scaledobjects], operations: [UPDATE], scope: Namespaced }
      - { apiGroups: ["serving.knative.dev"], apiVersions: [v1], resources: [services], operations: [UPDATE], scope: Namespaced }
    matchConditions:
      - name: is-serins-own-or-changes-a-spec-or-a-pause
        expression: >-
          (has(request.options.fieldManager) && request.options.fieldManager == 'serin') ||
          (request.resource.resource != 'statefulsets' && object.spec != oldObject.spec) ||
          ['autoscaling.keda.sh/paused-replicas', 'serin.dev/paused-by'].exists(key,
            object.metadata.?annotations[?key].orValue('') != oldObject.metadata.?annotations[?key].orValue(''))
  # Several Canaries may share a route, so it has no label. Each annotates it for as long as it has changed it.
  - name: routes.serin.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service:
        name: serin-webhook
        namespace: "serin-system"
        port: 9443
        path: /hold
    rules:
      - { apiGroups: ["gateway.networking.k8s.io"], apiVersions: [v1], resources: [httproutes, grpcroutes], operations: [UPDATE], scope: Namespaced }
      - { apiGroups: ["networking.istio.io"], apiVersions: [v1, v1beta1], resources: [virtualservices], operations: [UPDATE], scope: Namespaced }
      - { apiGroups: ["networking.k8s.io"], apiVersions: [v1], resources: [ingresses], operations: [UPDATE], scope: Namespaced }
    matchConditions:
      - name: is-changed-by-serin
        expression: oldObject.metadata.?annotations.orValue({}).exists(key, key.startsWith('serin.dev/was-'))
      - name: is-not-serins-own
        expression: "!(has(request.options.fieldManager) && request.options.fieldManager == 'serin')"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: "serin-webhook"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: canaries.serin.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service:
        name: serin-webhook
        namespace: "serin-system"
        port: 9443
        path: /validate
    rules:
      - apiGroups: [flagger.app]
        apiVersions: [v1beta1]
        resources: [canaries]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - apiGroups: [serin.dev]
        apiVersions: [v1alpha1]
        resources: [rollouts]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchConditions:
      - name: changes-the-spec
        expression: oldObject == null || object.?spec.orValue({}) != oldObject.?spec.orValue({})
      - name: is-not-being-deleted
        expression: "!has(object.metadata.deletionTimestamp)"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "serin-secret-access"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [flagger.app]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [metrictemplates, alertproviders]
  variables:
    - name: new
      expression: >-
        object == null || !has(object.spec) ? dyn({}) :
        request.kind.kind == 'MetricTemplate' ? dyn(object.spec).provider : dyn(object.spec)
    - name: old
      expression: >-
        oldObject == null || !has(oldObject.spec) ? dyn({}) :
        request.kind.kind == 'MetricTemplate' ? dyn(oldObject.spec).provider : dyn(oldObject.spec)
    - name: secret
      expression: variables.new.?secretRef.?name.orValue('')
    - name: isUnchanged
      expression: >-
        [variables.new, variables.old].all(side, side.all(field, field in ['channel', 'username'] ||
        (field in variables.new && field in variables.old && variables.new[field] == variables.old[field])))
  validations:
    - expression: >-
        variables.secret == '' || variables.isUnchanged ||
        authorizer.group('').resource('secrets').namespace(request.namespace).name(variables.secret).check('get').allowed()
      messageExpression: >-
        'this decides where Secret ' + string(variables.secret) + ' is sent, so it needs the right to get that Secret'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "serin-reference-access"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [flagger.app]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [canaries]
  variables:
    - name: new
      expression: "object == null || !has(object.spec) ? dyn({}) : dyn(object.spec)"
    - name: newMetrics
      expression: variables.new.?analysis.?metrics.orValue([]) + variables.new.?canaryAnalysis.?metrics.orValue([])
    - name: newAlerts
      expression: variables.new.?analysis.?alerts.orValue([]) + variables.new.?canaryAnalysis.?alerts.orValue([])
    - name: old
      expression: "oldObject == null || !has(oldObject.spec) ? dyn({}) : dyn(oldObject.spec)"
    - name: oldMetrics
      expression: variables.old.?analysis.?metrics.orValue([]) + variables.old.?canaryAnalysis.?metrics.orValue([])
    - name: oldAlerts
      expression: variables.old.?analysis.?alerts.orValue([]) + variables.old.?canaryAnalysis.?alerts.orValue([])
    - name: metrictemplates
      expression: >-
        variables.newMetrics == variables.oldMetrics ? [] : variables.newMetrics.filter(it,
        !(it.?templateRef.?namespace.orValue('') in ['', request.namespace]) && !variables.oldMetrics.exists(old,
        old.?templateRef == it.?templateRef && old.?templateVariables == it.?templateVariables)).map(it, it.templateRef)
    - name: alertproviders
      expression: >-
        variables.newAlerts == variables.oldAlerts ? [] : variables.newAlerts.filter(it,
        !(it.?providerRef.?namespace.orValue('') in ['', request.namespace]) &&
        !variables.oldAlerts.exists(old, old.?providerRef == it.?providerRef)).map(it, it.providerRef)
    - name: upstreams
      expression: >-
        variables.new.?upstreamRef == variables.old.?upstreamRef ||
        variables.new.?upstreamRef.?namespace.orValue('') in ['', request.namespace] ? [] : [variables.new.upstreamRef]
    - name: readsAllAlertproviders
      expression: size(variables.alertproviders) == 0 || authorizer.group('flagger.app').resource('alertproviders').check('get').allowed()
    - name: readsAllMetrictemplates
      expression: size(variables.metrictemplates) == 0 || authorizer.group('flagger.app').resource('metrictemplates').check('get').allowed()
    - name: readsAllUpstreams
      expression: size(variables.upstreams) == 0 || authorizer.group('gloo.solo.io').resource('upstreams').check('get').allowed()
    - name: readsAll
      expression: variables.readsAllAlertproviders && variables.readsAllMetrictemplates && variables.readsAllUpstreams
    - name: added
      expression: >-
        variables.alertproviders.map(it, ['flagger.app', 'alertproviders', string(it.namespace), string(it.name)]) +
        variables.metrictemplates.map(it, ['flagger.app', 'metrictemplates', string(it.namespace), string(it.name)]) +
        variables.upstreams.map(it, ['gloo.solo.io', 'upstreams', string(it.namespace), string(it.name)])
  validations:
    - expression: size(variables.added) <= 24 || variables.readsAll
      message: >-
        one edit may add at most 24 references to other namespaces, since no more can be checked; add them in several
        edits, or as a user who may get those kinds in every namespace
      reason: Forbidden
    - expression: size(variables.added) <= 0 || variables.readsAll || authorizer.group(variables.added[0][0]).resource(variables.added[0][1]).namespace(variables.added[0][2]).name(variables.added[0][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[0].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 1 || variables.readsAll || authorizer.group(variables.added[1][0]).resource(variables.added[1][1]).namespace(variables.added[1][2]).name(variables.added[1][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[1].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 2 || variables.readsAll || authorizer.group(variables.added[2][0]).resource(variables.added[2][1]).namespace(variables.added[2][2]).name(variables.added[2][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[2].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 3 || variables.readsAll || authorizer.group(variables.added[3][0]).resource(variables.added[3][1]).namespace(variables.added[3][2]).name(variables.added[3][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[3].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 4 || variables.readsAll || authorizer.group(variables.added[4][0]).resource(variables.added[4][1]).namespace(variables.added[4][2]).name(variables.added[4][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[4].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 5 || variables.readsAll || authorizer.group(variables.added[5][0]).resource(variables.added[5][1]).namespace(variables.added[5][2]).name(variables.added[5][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[5].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 6 || variables.readsAll || authorizer.group(variables.added[6][0]).resource(variables.added[6][1]).namespace(variables.added[6][2]).name(variables.added[6][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[6].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 7 || variables.readsAll || authorizer.group(variables.added[7][0]).resource(variables.added[7][1]).namespace(variables.added[7][2]).name(variables.added[7][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[7].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 8 || variables.readsAll || authorizer.group(variables.added[8][0]).resource(variables.added[8][1]).namespace(variables.added[8][2]).name(variables.added[8][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[8].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 9 || variables.readsAll || authorizer.group(variables.added[9][0]).resource(variables.added[9][1]).namespace(variables.added[9][2]).name(variables.added[9][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[9].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 10 || variables.readsAll || authorizer.group(variables.added[10][0]).resource(variables.added[10][1]).namespace(variables.added[10][2]).name(variables.added[10][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[10].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 11 || variables.readsAll || authorizer.group(variables.added[11][0]).resource(variables.added[11][1]).namespace(variables.added[11][2]).name(variables.added[11][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[11].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 12 || variables.readsAll || authorizer.group(variables.added[12][0]).resource(variables.added[12][1]).namespace(variables.added[12][2]).name(variables.added[12][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[12].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 13 || variables.readsAll || authorizer.group(variables.added[13][0]).resource(variables.added[13][1]).namespace(variables.added[13][2]).name(variables.added[13][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[13].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 14 || variables.readsAll || authorizer.group(variables.added[14][0]).resource(variables.added[14][1]).namespace(variables.added[14][2]).name(variables.added[14][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[14].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 15 || variables.readsAll || authorizer.group(variables.added[15][0]).resource(variables.added[15][1]).namespace(variables.added[15][2]).name(variables.added[15][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[15].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 16 || variables.readsAll || authorizer.group(variables.added[16][0]).resource(variables.added[16][1]).namespace(variables.added[16][2]).name(variables.added[16][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[16].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 17 || variables.readsAll || authorizer.group(variables.added[17][0]).resource(variables.added[17][1]).namespace(variables.added[17][2]).name(variables.added[17][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[17].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 18 || variables.readsAll || authorizer.group(variables.added[18][0]).resource(variables.added[18][1]).namespace(variables.added[18][2]).name(variables.added[18][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[18].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 19 || variables.readsAll || authorizer.group(variables.added[19][0]).resource(variables.added[19][1]).namespace(variables.added[19][2]).name(variables.added[19][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[19].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 20 || variables.readsAll || authorizer.group(variables.added[20][0]).resource(variables.added[20][1]).namespace(variables.added[20][2]).name(variables.added[20][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[20].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 21 || variables.readsAll || authorizer.group(variables.added[21][0]).resource(variables.added[21][1]).namespace(variables.added[21][2]).name(variables.added[21][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[21].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 22 || variables.readsAll || authorizer.group(variables.added[22][0]).resource(variables.added[22][1]).namespace(variables.added[22][2]).name(variables.added[22][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[22].join('/')"
      reason: Forbidden
    - expression: size(variables.added) <= 23 || variables.readsAll || authorizer.group(variables.added[23][0]).resource(variables.added[23][1]).namespace(variables.added[23][2]).name(variables.added[23][3]).check('get').allowed()
      messageExpression: "'a reference to another namespace needs the right to get ' + variables.added[23].join('/')"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "serin-keep-crds"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [customresourcedefinitions]
        resourceNames: [canaries.flagger.app, metrictemplates.flagger.app, alertproviders.flagger.app, rollouts.serin.dev, freezes.serin.dev]
  validations:
    - expression: oldObject.metadata.?annotations[?'serin.dev/allow-deletion'].orValue('') == 'true'
      message: this would delete every object of that kind; if that is meant, annotate the CRD with serin.dev/allow-deletion=true
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "serin-secret-access"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: serin-secret-access
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "serin-reference-access"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: serin-reference-access
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "serin-keep-crds"
  labels:
    app.kubernetes.io/name: "serin"
    app.kubernetes.io/instance: "serin"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: serin-keep-crds
  validationActions: [Deny]
