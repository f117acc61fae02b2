# A cluster of virtual machines for `ray up`. Make the token first: ray get-auth-token --generate
# The dashboard listens on the head's loopback alone. `ray dashboard` reaches it through SSH.
cluster_name: sos-ray
max_workers: 8
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-east-1
auth:
  ssh_user: ubuntu
docker:
  image: registry.example.com/sos-ray:0.1.0
  container_name: sos-ray
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      # A role of yours that may read and write the bucket. Ray gives one to the head alone.
      IamInstanceProfile: {Name: sos-ray-workers}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
