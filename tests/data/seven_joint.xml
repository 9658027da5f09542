<!-- A user's own arm: seven revolute joints, and two sliding fingers on one tendon. -->
<mujoco model="seven_joint">
  <compiler angle="radian"/>
  <default>
    <joint range="-2.8 2.8" damping="0.5" armature="0.03"/>
    <geom type="capsule" size="0.016" rgba="0.3 0.5 0.7 1" contype="0" conaffinity="0" density="600"/>
    <position kp="120" kv="4" forcerange="-8 8"/>
    <default class="finger">
      <joint type="slide" range="0 0.03" damping="5" armature="0.1"/>
      <geom type="box" size="0.003 0.007 0.025" rgba="0.2 0.2 0.2 1" conaffinity="1"/>
    </default>
  </default>
  <worldbody>
    <body name="link1">
      <joint name="j1" axis="0 0 1"/>
      <geom fromto="0 0 0.016 0 0 0.14"/>
      <body name="link2" pos="0 0 0.14">
        <joint name="j2" axis="0 1 0"/>
        <geom fromto="0 0 0 0 0 0.09"/>
        <body name="link3" pos="0 0 0.09">
          <joint name="j3" axis="0 0 1"/>
          <geom fromto="0 0 0 0 0 0.09"/>
          <body name="link4" pos="0 0 0.09">
            <joint name="j4" axis="0 1 0"/>
            <geom fromto="0 0 0 0 0 0.09"/>
            <body name="link5" pos="0 0 0.09">
              <joint name="j5" axis="0 0 1"/>
              <geom fromto="0 0 0 0 0 0.09"/>
              <body name="link6" pos="0 0 0.09">
                <joint name="j6" axis="0 1 0"/>
                <geom fromto="0 0 0 0 0 0.03"/>
                <body name="hand" pos="0 0 0.04">
                  <joint name="j7" axis="0 0 1"/>
                  <geom type="box" size="0.04 0.012 0.01" pos="0 0 0.01"/>
                  <site name="tcp" pos="0 0 0.062"/>
                  <camera name="hand" pos="0 -0.05 0.01" xyaxes="1 0 0 0 -0.8 0.6" fovy="75"/>
                  <body name="left" pos="0.003 0 0.045">
                    <joint class="finger" name="left" axis="1 0 0"/>
                    <geom class="finger"/>
                  </body>
                  <body name="right" pos="-0.003 0 0.045">
                    <joint class="finger" name="right" axis="-1 0 0"/>
                    <geom class="finger"/>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <tendon>
    <fixed name="fingers">
      <joint joint="left" coef="0.5"/>
      <joint joint="right" coef="0.5"/>
    </fixed>
  </tendon>
  <equality>
    <joint joint1="left" joint2="right" solref="0.01 1"/>
  </equality>
  <actuator>
    <position joint="j1"/>
    <position joint="j2"/>
    <position joint="j3"/>
    <position joint="j4"/>
    <position joint="j5"/>
    <position joint="j6"/>
    <position joint="j7"/>
    <!-- Commanded from 0 to 255, as many grippers are. -->
    <general name="gripper" tendon="fingers" ctrlrange="0 255" forcerange="-20 20" biastype="affine"
             gainprm="0.1176471" biasprm="0 -1000 -20"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0.2 0 1.6 0 1.34 1.57 0.028 0.028"/>
  </keyframe>
</mujoco>
