<!-- The SO-101 follower arm, drawn from boxes and cylinders.

Joint frames, ranges, link masses and the `gripperframe` site have the values that TheRobotStudio
publishes for the arm (SO-ARM100, Apache-2.0), with zero in the middle of each joint's travel.

The servo is an STS3215 at 6 V: 16.5 kg cm (1.62 Nm) at stall and 42 rpm (4.4 rad/s) unloaded. The
7.4 V and 12 V ratings exceed both. Joint damping stands for back-EMF, so torque falls with speed
and reaches zero at the no-load speed: (1.62 - 0.052) / 4.4. The gains are ours, chosen to be well
damped; they are not fitted to a real servo. -->
<mujoco model="so101">
  <compiler angle="radian"/>
  <custom>
    <numeric name="max_speed" data="4.4"/>
  </custom>

  <default>
    <joint damping="0.3564" frictionloss="0.052" armature="0.028"/>
    <position kp="80" kv="2.6" forcerange="-1.62 1.62" inheritrange="1"/>
    <geom type="box" rgba="0.93 0.93 0.9 1" contype="0" conaffinity="0"/>
    <site group="3"/>
    <!-- Solid parts touch the table and objects, but not each other. -->
    <default class="solid">
      <geom conaffinity="1"/>
      <default class="servo">
        <geom rgba="0.1 0.1 0.11 1"/>
      </default>
    </default>
    <default class="horn">
      <geom type="cylinder" rgba="0.6 0.6 0.63 1"/>
    </default>
  </default>

  <worldbody>
    <body name="base">
      <inertial pos="0.0137 0 0.0335" mass="0.147" diaginertia="1.15e-4 1.36e-4 1.30e-4"/>
      <geom pos="0.016 0 0.007" size="0.04 0.052 0.007"/>
      <geom pos="0 0 0.042" size="0.023 0.024 0.028"/>
      <geom pos="-0.028 0 0.045" size="0.004 0.024 0.02" rgba="0.15 0.17 0.2 1"/>
      <geom pos="0.0263 0 0.0437" size="0.0226 0.0124 0.0175" rgba="0.1 0.1 0.11 1"/>

      <body name="shoulder" pos="0.0388353 0 0.0624" quat="0 0 -1 0">
        <joint name="shoulder_pan" range="-1.91986 1.91986"/>
        <inertial pos="-0.0308 0 -0.0253" mass="0.1" diaginertia="8.4e-5 8.1e-5 2.4e-5"/>
        <geom pos="-0.018 0 -0.008" size="0.031 0.02 0.007"/>
        <geom pos="-0.014 0 0.042" size="0.027 0.016 0.003"/>
        <geom pos="-0.033 0 0.008" size="0.016 0.022 0.037"/>
        <geom class="servo" pos="-0.0304 0 -0.0417" size="0.0124 0.0175 0.0226"/>

        <body name="upper_arm" pos="-0.0303992 -0.0182778 -0.0542" quat="0.5 -0.5 -0.5 -0.5">
          <joint name="shoulder_lift" range="-1.74533 1.74533"/>
          <inertial pos="-0.0898 -0.0084 0.0184" mass="0.103" diaginertia="4.1e-5 1.47e-4 1.42e-4"/>
          <geom class="horn" pos="0 0 0.0185" size="0.008 0.0275"/>
          <geom pos="-0.056 0 -0.004" size="0.069 0.012 0.004"/>
          <geom pos="-0.056 0 0.041" size="0.069 0.012 0.004"/>
          <geom class="solid" pos="-0.062 0 0.0185" size="0.026 0.011 0.019"/>
          <geom class="servo" pos="-0.1126 -0.0155 0.0187" size="0.0123 0.0226 0.0175"/>

          <body name="lower_arm" pos="-0.11257 -0.028 0" quat="1 0 0 1">
            <joint name="elbow_flex" range="-1.69 1.69"/>
            <inertial pos="-0.0981 0.0032 0.0183" mass="0.104" diaginertia="2.9e-5 1.6e-4 1.45e-4"/>
            <geom class="horn" pos="0 0 0.0185" size="0.008 0.0285"/>
            <geom pos="-0.028 0 -0.0045" size="0.04 0.012 0.004"/>
            <geom pos="-0.028 0 0.0415" size="0.04 0.012 0.004"/>
            <geom class="solid" pos="-0.077 0.003 0.0185" size="0.035 0.0155 0.021"/>
            <geom class="servo" pos="-0.1224 0.0052 0.0187" size="0.0226 0.0124 0.0175"/>

            <body name="wrist" pos="-0.1349 0.0052 0" quat="1 0 0 -1">
              <joint name="wrist_flex" range="-1.65806 1.65806"/>
              <inertial pos="0 -0.0386 0.0281" mass="0.079" diaginertia="3.7e-5 2.5e-5 2.1e-5"/>
              <geom class="horn" pos="0 0 0.0185" size="0.008 0.0275"/>
              <geom pos="0 -0.012 -0.004" size="0.013 0.024 0.004"/>
              <geom pos="0 -0.012 0.041" size="0.013 0.024 0.004"/>
              <geom pos="0 -0.029 0.021" size="0.016 0.009 0.028"/>
              <geom class="servo" pos="0 -0.0424 0.0306" size="0.0124 0.0165 0.0226"/>

              <body name="gripper" pos="0 -0.0611 0.0181" quat="0.0172091 -0.0172091 0.706897 0.706897">
                <joint name="wrist_roll" range="-2.74385 2.84121"/>
                <inertial pos="0 0 -0.0252" mass="0.087" diaginertia="2.75e-5 4.34e-5 3.45e-5"/>
                <geom pos="-0.002 0 -0.005" size="0.03 0.022 0.005"/>
                <geom class="servo" pos="0.0077 0 -0.0234" size="0.0226 0.0175 0.0124"/>
                <geom class="solid" pos="-0.023 0 -0.028" size="0.009 0.02 0.018"/>
                <geom class="solid" pos="-0.019 0 -0.062" size="0.006 0.011 0.021" euler="0 -0.22 0"/>
                <geom class="solid" name="fixed_pad" pos="-0.0119 0 -0.092" size="0.004 0.007 0.012"/>
                <geom pos="0.012 0.04 -0.022" size="0.014 0.024 0.002" euler="-0.4 0 0"/>
                <geom pos="0.012 0.058 -0.034" size="0.016 0.016 0.004" euler="-0.61 0 0" rgba="0.1 0.1 0.11 1"/>
                <camera name="wrist" pos="0.012 0.054 -0.04" euler="-0.61 0 0" fovy="75"/>
                <site name="gripperframe" pos="-0.0079 -0.000218121 -0.0981274" quat="1 0 1 0"/>
                <!-- Between the open jaws: z points out of the gripper, x across the jaws. -->
                <site name="grasp" pos="0.014 0 -0.096" quat="0 1 0 0"/>

                <body name="jaw" pos="0.0202 0.0188 -0.0234" quat="1 1 0 0">
                  <joint name="gripper" range="-0.17453 1.74533"/>
                  <inertial pos="-0.0016 -0.03 0.0193" mass="0.012" diaginertia="6.6e-6 1.9e-6 5.3e-6"/>
                  <geom pos="0 -0.006 -0.002" size="0.01 0.016 0.003"/>
                  <geom pos="0 -0.006 0.04" size="0.01 0.016 0.003"/>
                  <geom pos="0 -0.022 0.0189" size="0.009 0.004 0.023"/>
                  <geom class="solid" pos="0 -0.041 0.0189" size="0.006 0.019 0.01" euler="0 0 -0.16"/>
                  <!-- Angled to lie flat on a 25 mm object. -->
                  <geom class="solid" name="moving_pad" pos="-0.0077 -0.0685 0.0189" size="0.004 0.012 0.007" euler="0 0 -0.125"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="shoulder_pan" joint="shoulder_pan"/>
    <position name="shoulder_lift" joint="shoulder_lift"/>
    <position name="elbow_flex" joint="elbow_flex"/>
    <position name="wrist_flex" joint="wrist_flex"/>
    <position name="wrist_roll" joint="wrist_roll"/>
    <position name="gripper" joint="gripper"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 -0.45 0.2 1.55 -1.52 0.6"/>
  </keyframe>
</mujoco>
